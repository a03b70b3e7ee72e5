"""Skills in sequence: primitives, the transitions between them, and the meta-policy that picks them."""
