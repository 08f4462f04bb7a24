"""Why a model said what it said, found by changing the model and running it again."""
