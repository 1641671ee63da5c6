# The network that `nncli init` drafts for a table. Give it a `features` field that has `bins` and
# `one_hot`, as `from: [x, x.quantiles, x.labels]`, and name its `penalty` in the recipe.
blocks:
  table:
    inputs: [values, quantiles, labels]
    args:
      units: null         # of the result: 1 for a number, or the classes
      width: 64
      depth: 3            # hidden layers, at least 2
      activation: relu
      dropout: 0.05
      bins: 32
      sharpness: 0.3      # how fast a column learns steps and bends of its own
      smoothing: 0        # label smoothing, for classes
      lasso: 0.004        # how strongly inputs that help little are switched off
      shrinkage: 160 * $lasso**2    # the L2 penalty on embedded labels
    body:
      curves: {type: piecewise_linear, from: quantiles, units: 2, bins: $bins}
      vectors: {type: embedding, from: labels, units: 4, init: zeros}
      joined: concat(values, $sharpness * flatten(curves), flatten(vectors))
      first: {type: dense, units: $width, activation: $activation}
      dropped: {type: dropout, rate: $dropout}
      hidden:
        type: block
        repeat: $depth - 1
        body:
          dense: {type: dense, units: $width, activation: $activation}
          dropped: {type: dropout, rate: $dropout}
      raw: {type: dense, from: hidden, units: $units, init: zeros}
      # A group lasso on each input's weights. Its logarithm spares the inputs that matter.
      norms: sqrt(sum(first.weight**2, axis=0) + 1e-8)
      selection: $lasso * 0.1 * sum(log1p(norms / 0.1))
      smoothed: -$smoothing * mean(log_softmax(raw))
      penalty: selection + $shrinkage * sum(vectors.weight**2) + smoothed
      # Smoothing leaves every class some probability, which is taken back outside training.
      excess: softplus(3 * (log(2 * $smoothing / $units + 1e-30) - log_softmax(raw)))
      out: where(training or $smoothing == 0, raw, raw - excess)
