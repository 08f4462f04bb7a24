"""The names of the lens's settings and stages, apart from it so that using them needs no torch."""

READINGS = ("span", "erasure", "weighted")
DIRECTIONS = ("folded", "raw")
KEYS = ("gate", "up", "both", "raw")


LATENT = "Latent Translation"
SEMANTIC = "Semantic Mapping"
SELF_EMPHASIS = "Self Emphasis"
OTHER = "Other"

MAIN_STAGES = (LATENT, SEMANTIC, SELF_EMPHASIS)
STAGES = (*MAIN_STAGES, OTHER)
