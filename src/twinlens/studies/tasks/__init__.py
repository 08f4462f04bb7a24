"""The user's own tasks: any table with references, under the lens that suits each model."""
