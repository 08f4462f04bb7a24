# The run behind results/reference. `make reference` repeats it.
preset: laptop
run: reference-run
threads: 1
memory_gb: 4

models:
  whisper-small: {max_items: 8}

ffn:
  models: [smollm2-135m, smollm2-360m, smollm2-1.7b, pythia-410m]
  translation: [es, fr]
  cloze: [es]
  items: 300
  max_new_tokens: 8
  tuning_items: 50
  compared_items: 50
  effect_stride: 4
  shards: 1

capitals:
  max_new_tokens: 16
  shards: 2

logic:
  templates: download
  formulas: 280000
  size_decay: 1
  evaluation: 20000
  seeds: [0, 1, 2]
  training: {cpu_bfloat16: true}

translation:
  models: [flan-t5-base]
  directions: [en-fr, en-de]
  max_new_tokens: 72
  comet: false

speech:
  clips: 28
  tuned: false # the mirror has no clips to spare
  max_new_tokens: 48
