# A sweep of a few seconds on built-in data with planted communities. It needs no network.
name: demo
data:
  source: synthetic
defaults:
  train: {epochs: 10, batches: 100, batch_size: 32, learning_rate: 3e-3}
  evaluate: {k: [5, 10, 50]}
variants:
  pinsage: {}
  arp: {sampler: {restart: {adaptive: 0.5}}}
  vnrw: {sampler: {walks: {low: 10, high: 30, threshold: 5000}}}
  popularity: {model: {name: popularity}}
seeds: [1, 2, 3]
