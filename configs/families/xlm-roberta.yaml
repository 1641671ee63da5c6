# XLM-R differs from RoBERTa only in its tokeniser.
families:
  xlm-roberta:
    extends: roberta
    config: {vocab_size: 30522}
