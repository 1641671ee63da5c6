# A forecaster for series of any level and spread. It smooths a window into a level, a trend and a
# season, as Holt-Winters does, and a linear map and a small network learn what that misses.
blocks:
  forecaster:                     # [window] and its mask to [horizon], in the same units
    args: {window: null, horizon: null, season: 1, min_scale: 1e-6, units: 64, dropout: 0.1}
    inputs: [past, known]         # the window holds whole seasons
    body:
      # Each window is standardised by its own known values.
      seen: 1.0 * known
      centre: sum(past * seen) / maximum(sum(seen), 1)
      deviations: (past - centre) * seen
      scale: sqrt(sum(deviations**2) / maximum(sum(seen), 1)) + $min_scale
      x: deviations / scale
      age: $window - 1 - arange($window)
      ahead: arange($horizon)
      earlier: concat(zeros([$season]), x)[:$window]
      pairs: concat(zeros([$season]), seen)[:$window] * seen
      slope: sum((x - earlier) * pairs) / maximum(sum(pairs), 1) / $season
      surprises: (x - earlier - slope * $season) * pairs
      noise: sqrt(sum(surprises**2) / maximum(sum(pairs), 1) + 1e-3)
      memory: sum(surprises[1:] * surprises[:-1]) / (sum(surprises**2) + 1e-3)

      # How fast old seasons fade, the season's strength, how fast old levels fade, and the trend's
      # damping. They adapt to the window, since a noisy series needs more smoothing.
      smoothing: {type: param, shape: [4], init: zeros}
      character: stack(log(noise), 3 * memory - 1)
      adaptation: {type: dense, units: 4, init: zeros, bias: false}
      rates: smoothing + adaptation
      cycles: reshape((x + slope * age) * seen, [-1, $season])
      recency: reshape(where(known, -exp(rates[0]) * age / $window, -1e9), [-1, $season])
      profile: sum(softmax(recency, axis=0) * cycles, axis=0)
      pattern: (profile - mean(profile)) * (1 + rates[1])
      # The season of an amount, such as sales, grows and shrinks with the amount.
      growth: where(min(past) >= 0, slope * scale / (abs(centre) + scale), 0)
      adjusted: x - pattern[arange($window) % $season] * relu(1 + growth * ($window / 2 - age))
      weights: softmax(where(known, -exp(rates[2]) * age / 4, -1e9))
      trend: slope * (0.5 + rates[3])
      level: sum(weights * (adjusted + trend * age))
      seasonal: pattern[ahead % $season] * relu(1 + growth * ($window + ahead) / 2)
      smoothed: level + trend * (ahead + 1) + seasonal

      # Both corrections start at zero, and weight decay draws them back there. They are odd
      # functions, so the drift of the training years is not taken for a law.
      rest: concat((adjusted - level) * seen, pattern)
      linear: {type: dense, units: $horizon, init: zeros, bias: false}
      hidden: {type: dense, from: rest, units: $units, activation: tanh, bias: false}
      dropped: {type: dropout, rate: $dropout}
      deep: {type: dense, units: $horizon, init: zeros, bias: false}
      out: centre + scale * (smoothed + linear / sqrt($window) + deep / sqrt($units))
