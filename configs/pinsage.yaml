# The thesis's experiments 1 to 3: PinSAGE with the settings of Table 5.6, at K = 5, 50 and 200.
name: pinsage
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
  popularity: {model: {name: popularity}}
seeds: [1, 2, 3, 4, 5]
