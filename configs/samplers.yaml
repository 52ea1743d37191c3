# One layer on every family of samplers, so that only the neighbourhoods differ.
name: samplers
data:
  source: ml-1m
defaults:
  model: {name: gcn}
  train: {epochs: 10, batches: 500, batch_size: 32, learning_rate: 2e-3}
variants:
  uniform: {sampler: {name: uniform, neighbors: 10}}
  full: {sampler: {name: full}}
  walk: {sampler: {name: walk, neighbors: 10}}
  walk_proportional: {sampler: {name: walk, neighbors: 10, select: proportional}}
  fastgcn: {sampler: {name: fastgcn}}
  ladies: {sampler: {name: ladies}}
  saint: {sampler: {name: saint}}
  cluster: {sampler: {name: cluster}}
  no_graph: {model: {name: none}}
  popularity: {model: {name: popularity}}
seeds: [1, 2, 3]
