"""Transition policies (Lee et al., 2019), for any skills that keep the `Primitive` protocol."""
