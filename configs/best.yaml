# The recipe to deploy: next-item targets, a query that reads the history, and sampled softmax.
# Steps and batches follow the size of the data. `no_graph` shows whether the graph earns its cost.
name: best
data:
  source: ml-1m
defaults:
  model: {name: pinsage, layers: 1, skip: gated, hidden: 128, target_ids: true}
  sampler: {walks: 100, neighbors: 10, refresh: 50}
  objective: {positives: next, recency: 2, negatives: popular, shared: true, count: 2048, loss: softmax}
  query: {name: history, layers: [lstm, attention], window: 200, dropout: 0.25}
  train:
    epochs: 14
    batches: auto
    batch_size: auto
    learning_rate: 8e-3
    warmup: 0.05
    decay: linear
    weight_decay: 0.1
    precision: mixed
  evaluate: {k: [5, 10, 50, 200], monitor: ndcg, users: 1000}
variants:
  pinsage: {}
  no_graph: {model: {name: none, hidden: 128, target_ids: true}}
  markov: {model: {name: markov}}
  item_knn: {model: {name: item_knn}}
  popularity: {model: {name: popularity}}
seeds: [1, 2, 3]
