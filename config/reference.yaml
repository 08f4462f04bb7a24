# The run behind results/reference. `make reference` repeats it.
preset: laptop
run: reference-run
threads: 1

models:
  whisper-small: {max_items: 8}

ffn:
  models: [smollm2-360m, pythia-410m]
  translation: [es, fr, de]
  cloze: [es]
  items: 250
  max_new_tokens: 8
  tuning_items: 50
  shards: 1

capitals:
  max_new_tokens: 16
  shards: 2

logic:
  templates: download

translation:
  models: [flan-t5-base]
  directions: [en-fr, en-de]
  max_new_tokens: 72
  comet: false

speech:
  clips: 28
  tuned: false # the mirror has no clips to spare
  max_new_tokens: 48
