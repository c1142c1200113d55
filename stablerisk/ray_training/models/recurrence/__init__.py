"""Recurrences with gradients written by hand.

Autograd would record some hundred small operations for each visit. Here the loop over visits holds only what depends on
the visit before, and the rest is done for all visits at once. Tensors have visits first, then patients, then units.
"""
