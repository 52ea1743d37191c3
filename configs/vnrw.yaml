# The thesis's experiment 5: does a variable number of random walks (VNRW) beat a fixed one?
# The thesis does not say which edges make a batch dense, so both readings run.
name: vnrw
data:
  source: ml-1m
defaults:
  model: {name: pinsage, layers: 2, hidden: 16}
  sampler: {name: walk, walks: 20, length: 2, restart: 0.5, on_restart: return, neighbors: 3}
  objective: {positives: cointeracted, negatives: uniform, loss: margin}
  train: {epochs: 100, batches: 1000, batch_size: 32, learning_rate: 5e-5}
  evaluate: {k: [5, 10, 50, 200], protocol: thesis}
variants:
  pinsage: {}
  vnrw: {sampler: {walks: {low: 10, high: 30, threshold: 50000}, density: batch}}
  vnrw_frontier: {sampler: {walks: {low: 10, high: 30, threshold: 50000}, density: frontier}}
  popularity: {model: {name: popularity}}
seeds: [1, 2, 3, 4, 5]
