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

      # How fast old seasons fade, the season's strength, how fast old levels fade, and damping.
      smoothing: {type: param, shape: [4], init: zeros}
      earlier: concat(zeros([$season]), x)[:$window]
      pairs: concat(zeros([$season]), seen)[:$window] * seen
      slope: sum((x - earlier) * pairs) / maximum(sum(pairs), 1) / $season
      cycles: reshape((x + slope * age) * seen, [-1, $season])
      recency: reshape(where(known, -exp(smoothing[0]) * age / $window, -1e9), [-1, $season])
      profile: sum(softmax(recency, axis=0) * cycles, axis=0)
      pattern: (profile - mean(profile)) * (1 + smoothing[1])
      adjusted: x - pattern[arange($window) % $season]
      weights: softmax(where(known, -exp(smoothing[2]) * age / 4, -1e9))
      trend: slope * (0.5 + smoothing[3])
      level: sum(weights * (adjusted + trend * age))
      smoothed: level + trend * (ahead + 1) + pattern[ahead % $season]

      # Both corrections start at zero, and weight decay draws them back there.
      rest: concat((adjusted - level) * seen, pattern)
      linear: {type: dense, units: $horizon, init: zeros, bias: false}
      hidden: {type: dense, from: rest, units: $units, activation: relu}
      dropped: {type: dropout, rate: $dropout}
      deep: {type: dense, units: $horizon, init: zeros, bias: false}
      out: centre + scale * (smoothed + linear / sqrt($window) + deep / sqrt($units))
