"""The values of `reading` and `keys`, apart from the lens so that a check needs no torch."""

READINGS = ("span", "erasure", "weighted")
KEYS = ("gate", "up", "both", "raw")


LATENT = "Latent Translation"
SEMANTIC = "Semantic Mapping"
SELF_EMPHASIS = "Self Emphasis"
OTHER = "Other"

MAIN_STAGES = (LATENT, SEMANTIC, SELF_EMPHASIS)
STAGES = (*MAIN_STAGES, OTHER)
