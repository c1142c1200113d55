"""How the whole population's codes changed, and which new codes took over from old ones."""
