"""From what the user asks to token ids: prompts, targets, contrasts and positions."""
