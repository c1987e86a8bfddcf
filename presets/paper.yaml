# Yu et al.'s architecture and settings, laid over params.yaml. docs/paper.md lists the deviations.
video:
  fps: 1.0
  size: 256
  crop_border: false
sample:
  folds: 0
pretrain:
  backbone: resnetv2_50.a1h_in1k
  fine_tune: true
  frozen: 0.47
  epochs: 27
  batch_size: 32
  reuse: 1
  patches: 1.0
  learning_rate: 0.00005
  head_learning_rate: 0.00005
  weight_decay: 0.0005
  anneal: false
  label_smoothing: 0.0
  balance: 0.0
  augmentation: paper
teacher:
  priors: false
  hidden: 64
  dropout: 0.4
  epochs: 350
  learning_rate: 0.0001
  weight_decay: 0.0005
  anneal: false
self_train:
  rounds: 0
student:
  videos: null
  retrain_cnn: true
  priors: false
  hidden: 128
  dropout: 0.3
  epochs: 350
  learning_rate: 0.00005
  weight_decay: 0.0005
  anneal: false
# The ARST paper's. docs/arst.md lists the deviations.
arst:
  features: tecno
  priors: false
  feed_forward: 2048
  tecno_width: 512
  corruption: 0.0
  random_positions: false
  batch_size: null
  extractor_epochs: 50
  extractor_learning_rate: 0.0001
  epochs: 20
  learning_rate: 0.00001
  weight_decay: 0.0
  anneal: false
study:
  cnn:
    epochs: 350
    anneal: false
  cnn_crf:
    epochs: 350
    learning_rate: 0.00005
    weight_decay: 0.005
    anneal: false
  cnn_bilstm:
    epochs: 350
    learning_rate: 0.001
    anneal: false
