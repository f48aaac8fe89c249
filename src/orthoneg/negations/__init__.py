"""Takes plain English negations out of a prompt, so that they can join the negative.

It works by rules and short word lists, and leaves a phrase where it is unless the rest of the sentence stands alone.
"""

from .splitting import Negations, split_negations, things_denied

__all__ = ["Negations", "split_negations", "things_denied"]
