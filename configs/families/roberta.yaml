# RoBERTa is BERT with positions that start after the pad id, and with one token type.
families:
  roberta:
    extends: bert
    config:
      vocab_size: 50265
      pad_token_id: 1
    max_length: {max_position_embeddings: $max_position_embeddings - $pad_token_id - 1}
    prefixes: [roberta]

    body:
      embeddings: {type: embeddings, from: [input, positions, 0], first_position: $pad_token_id + 1}
      encoder:
        type: block
        body:
          layer: {type: layer, from: [input, length], repeat: $num_hidden_layers}
