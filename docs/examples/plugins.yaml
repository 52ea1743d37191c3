name: plugins
data: {source: synthetic}
defaults:
  train: {epochs: 3, batches: 100, learning_rate: 3e-3}
variants:
  pinsage: {}
  mine:
    model: {name: plugin, path: "my_parts:GatedLayer", options: {bias: false}}
    sampler: {name: plugin, path: "my_parts:FollowerSampler"}
seeds: [1, 2]
