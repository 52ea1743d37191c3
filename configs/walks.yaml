# How much could any adaptive rule gain? Fixed restart probabilities and walk counts from one end to the other.
name: walks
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
  restart_0: {sampler: {restart: 0}}
  restart_1: {sampler: {restart: 1}}
  walks_5: {sampler: {walks: 5}}
  walks_80: {sampler: {walks: 80}}
  no_graph: {model: {name: none}}
seeds: [1, 2, 3, 4, 5]
