"""Remote policy inference over the openpi protocol."""
