"""One analysis per file, found by its name. Its docstring's first line appears in `aigibench list`.

A file offers `measure(study)`, which returns the table's rows, and `draw(table)`, which returns a
figure made from that table alone. `ATTACKS` and `DEFENSE` are its defaults, and `TAKES` names the
arguments that only some analyses have.
"""
