"""The stages, apart from their classifier so that a figure does not depend on it."""

LATENT = "Latent Translation"
SEMANTIC = "Semantic Mapping"
SELF_EMPHASIS = "Self Emphasis"
OTHER = "Other"

MAIN_STAGES = (LATENT, SEMANTIC, SELF_EMPHASIS)
STAGES = (*MAIN_STAGES, OTHER)
