# COMET on NVIDIA GPUs. PyTorch's own wheel brings CUDA.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11.17
  - numpy=1.26.4
  - pandas=3.0.6
  - pip=26.2.1
  - pyarrow=25.0.0
  - scipy=1.17.1
  - setuptools=80.10.2
  - pip:
      - entmax==1.3
      - huggingface-hub==0.36.2
      - jsonargparse==3.13.1
      - protobuf==4.25.9
      - pytorch-lightning==2.6.6
      - sacrebleu==2.6.0
      - sentencepiece==0.2.1
      - tokenizers==0.22.2
      - torch==2.13.0
      - torchmetrics==0.10.3
      - transformers==4.57.6
      - unbabel-comet==2.2.7
