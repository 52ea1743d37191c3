# DGL's own sampler and layers beside ours. Needs DGL, and so Python 3.11.
name: dgl
data:
  source: ml-1m
defaults:
  train: {epochs: 10, batches: 500, batch_size: 32, learning_rate: 2e-3}
variants:
  pinsage: {sampler: {on_restart: stop}}
  dgl_sampler: {sampler: {name: dgl}}
  gat: {model: {name: gat}}
  dgl_gatv2: {model: {name: dgl, layer: GATv2Conv, options: {num_heads: 2}}}
  popularity: {model: {name: popularity}}
seeds: [1, 2, 3]
