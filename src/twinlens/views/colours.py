"""Places in the palette, so that a stage or category has one colour everywhere."""

from twinlens.ffn.names import STAGES

BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, YELLOW, SKY = range(10)

STAGE_COLOURS = dict(zip(STAGES, (BLUE, ORANGE, GREEN, GREY), strict=True))
