# PinSAGE and its adaptive variants against other graph layers, no graph, and counting.
# All trained models get the same width, depth, pairs, steps and learning rate.
name: baselines
data:
  source: ml-1m
defaults:
  train: {epochs: 30, batches: 500, batch_size: 32, learning_rate: 1e-3}
variants:
  pinsage: {}
  arp: {sampler: {restart: {adaptive: 0.5}}}
  vnrw: {sampler: {walks: {low: 10, high: 30, threshold: 50000}}}
  gcn: {model: {name: gcn}}
  gat: {model: {name: gat}}
  sage: {model: {name: sage}}
  no_graph: {model: {name: none}}
  popularity: {model: {name: popularity}}
  item_knn: {model: {name: item_knn}}
  markov: {model: {name: markov}}
seeds: [1, 2, 3, 4, 5]
