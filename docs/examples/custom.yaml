name: custom
data: {source: synthetic}
variants:
  popularity: {model: {name: popularity}}
  simgcl:
    model: {name: custom, path: "my_model:SimGCL", options: {width: 32}}
    train: {epochs: 10, batch_size: 1024, learning_rate: 0.02, patience: 3}
seeds: [1, 2, 3]
