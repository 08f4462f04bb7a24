# Captions that several studies share. Each study's own texts.yaml comes first.
figures:
  settling: >-
    Where answers emerge and are lost. By layer, the share of items whose output is already the top layer's and stays so
    (settled); that have been right at this layer or below (right so far); and that were right below and are wrong here (lost).
    Bands are 95% intervals. Dashed lines, if any, are the tuned lens, which maps each layer towards the top one first.
  exits: >-
    What leaving the encoder early would cost: the score against the share of the encoder's arithmetic that is saved by decoding
    from a lower layer, with 95% bands. Each point is a layer, and the leftmost is the whole model. The raw lens decodes a layer as
    it is; the tuned lens, if any, maps it towards the top one first.

tables:
  settling: The shares of items that have settled, have been right so far, and are lost, by layer.
  exits: Each layer's score, with the share of the encoder's work that leaving there saves.
  fits: What each tuned lens was fitted on, or why none was.
  claims: Every quantity that this study's claims are judged by, with what it must be.
