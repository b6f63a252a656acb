"""From a name, a path or tensors to a fixed, class-balanced order of decoded images."""
