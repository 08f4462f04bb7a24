"""The names of this study's lenses and measures, apart from the code that makes them."""

LOGIT_LENS, FFN_LENS = "logit lens", "FFN Lens"
FIRST_TOKEN = "first token"
