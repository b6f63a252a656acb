"""Turn any module, as its author wrote it, into one function from images to a logit each.

`module.Adapter` does the calling, and `survey.adapt` finds out how it must be done.
"""
