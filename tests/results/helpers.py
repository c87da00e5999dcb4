MARKUP_LABEL = "_a_b & 50% $x$ \\frac é"
"""The label of `Uniform` in the simulated results. It has characters that matplotlib and LaTeX treat as markup."""
SYNTHETIC_LABELS = ["a_b & 50% $x", "=1+1", "<b>|\\σ~[1]--"]
"""The algorithm labels of `synthetic_result`."""
