# The procedure's phases. Annotations that number their phases count along this list.
phases:
  - Preparation
  - CalotTriangleDissection
  - ClippingCutting
  - GallbladderDissection
  - GallbladderPackaging
  - CleaningCoagulation
  - GallbladderRetraction

seed: 0  # The same seed gives the same labels on the same processor.
device: auto  # cpu, cuda, or auto for a GPU that works. The variable SURGPHASE_DEVICE overrides it.
checkpoint_seconds: 60  # How often training is saved, so that a killed run can go on from there.
start_from: null  # The folder of another's model to build on, in place of `pretrain`.

# What the exported model says about itself.
card:
  procedure: null  # Such as laparoscopic cholecystectomy.
  source: null  # Who trained it.
  licence: null  # Of the backbone's weights; null takes what timm states for its own.

cluster:
  address: null  # A Dask scheduler, as tls://HOST:8786, for per-video work; null works here.
  tls_ca_file: null  # The certificate of the authority that signed the cluster's.
  tls_cert: null  # This machine's certificate.
  tls_key: null  # Its key, unless that is in the same file.
  wait_seconds: 1800  # A run stops when the cluster has had no worker for this long.

video:
  fps: auto  # Samples a second; auto takes 0.25, 0.5, 1 or 2 on the first run, by the phases' lengths.
  size: 224  # Side of the square picture that the CNN sees, in pixels.
  crop_border: true  # Cut off black bars and the endoscope's dark border.
  folder_frame_rate: null  # Frames a second in folders of numbered pictures.
  stall_seconds: 120  # A decoder that makes no progress for this long is stopped.

labels:
  aliases: {}  # Other names or numbers for phases, such as {Calot: CalotTriangleDissection}.
  ignore: []  # Labels that mean no operation where no phase covers them, such as [out_of_body].
  columns: {}  # Titles to read in place of a table's own, such as {Schritt: phase, Beginn: start (ms)}.
  frame_rate: null  # The rate at which annotations count frames; null takes each video's own.

intake:
  poll_seconds: 30  # How often `python -m flows serve` looks at data/videos.
  settle_seconds: 120  # A recording that has not changed for this long has arrived whole.
  retry_minutes: 30  # The pause after an intake that failed.
  retrain: null  # When to retrain the student: cron in local time, such as "0 3 * * sun".

sample:
  size: null  # Annotated videos that the teacher learns from; null takes all of them.
  repeat: 0  # Which of the non-overlapping mini-sets of that size, from 0.
  folds: 5  # At most this many folds estimate the labels' quality and calibrate confidence; 0 for none.

pretrain:
  backbone: vit_small_patch14_dinov2.lvd142m  # Any timm model, or hf-hub:OWNER/NAME.
  weights: null  # A checkpoint for it, or hf-hub:OWNER/NAME/FILE; null downloads timm's once.
  prefix: null  # Which network to take from a checkpoint with several, such as encoder_q.
  arguments: {}  # For timm.create_model, such as {mlp_act: nn.ReLU}.
  mean: null  # Of red, green and blue in the checkpoint's training, from 0 to 1; null takes timm's.
  std: null  # Their standard deviations.
  int8: true  # On a CPU, run a vision transformer in 8-bit integers if its features bear it.
  fine_tune: false  # Fine-tune it on the annotations, as below. No fold can then judge those videos.
  frozen: 0.85  # The share of its blocks, from the bottom, that are not fine-tuned.
  steps: 60  # Training steps with one video; they grow with the square root of the videos.
  epochs: null  # If set, passes over the labelled samples, in place of `steps`.
  batch_size: 32  # Pictures a step.
  reuse: 4  # The steps that use each augmented picture, which passes the frozen blocks once.
  patches: 0.25  # The share of a vision transformer's patches that its tuned blocks see in a step.
  learning_rate: 0.0002  # Adam's, for the backbone.
  head_learning_rate: 0.001  # Adam's, for the classifier on top of it.
  weight_decay: 0.0  # Adam's L2 penalty.
  anneal: true  # Warm the learning rate up, then let it fall to zero.
  label_smoothing: 0.1  # The share of each label that is spread over all phases.
  anchor: 4.0  # How hard features are held to the pretrained ones; with less, outside views may be lost.
  balance: 0.5  # 0 draws every sample of a video equally often, 1 every phase.
  augmentation: strong  # strong (crops, flips, turns, colours) or paper (turns, shifts).
  edition: 1  # Raise it to redo the 8-bit check and any fine-tuning on today's data.

teacher:
  priors: true  # Build on a semi-Markov model of the phases; false is the paper's network alone.
  hidden: 32  # The biLSTM's state size in each direction.
  dropout: 0.3  # On the biLSTM's output.
  steps: 60  # Training steps with one annotated video; they grow with the square root of those.
  epochs: null  # If set, passes over the videos, in place of `steps`.
  learning_rate: 0.005  # Adam's.
  weight_decay: 0.0005  # Adam's L2 penalty.
  anneal: true  # Warm the learning rate up, then let it fall to zero.

self_train:
  rounds: 3  # How often the teacher labels the pool and learns from that; 0 for annotations alone.
  videos: 40  # The most unannotated training videos in the pool.
  hold: false  # Let no new video into the pool, so that none changes another's labels.

student:
  model: cnn-lstm  # cnn-lstm runs live; cnn-bilstm-crf (self-learning) needs the whole video.
  videos: 20  # The unannotated videos that it and ARST learn from, in every sample; null for all.
  retrain_cnn: false  # Fine-tune its own CNN on manual and pseudo-labels, as `pretrain` says.
  priors: true  # Build on a linear classifier and a forward filter; false starts at random.
  restraint: 1.0  # With priors, how hard cnn-lstm is held to the forward filter; divided by the videos.
  hidden: 64  # The LSTM's state size.
  dropout: 0.3  # On the LSTM's output.
  steps: 40  # Training steps with one video; they grow with the square root of the videos.
  epochs: null  # If set, passes over the videos, in place of `steps`.
  learning_rate: 0.003  # Adam's.
  weight_decay: 0.0005  # Adam's L2 penalty.
  anneal: true  # Warm the learning rate up, then let it fall to zero.

arst:
  enabled: false  # Also train ARST, a second live model, on what the student learns from.
  features: spatial  # What the transformer reads: tecno or spatial.
  band: 5  # The earlier samples that each attention sees (W).
  autoregressive: true  # Feed the decoder its own phases; false feeds it the feature extractor's.
  cci: 10  # Later samples that must confirm a change of phase, and so its delay; 0 for none.
  priors: true  # Build on a linear classifier and a forward filter; false starts at random.
  width: 512  # Of the spatial embedding and the transformer.
  heads: 8  # In each attention.
  feed_forward: 512  # The width of the transformer's feed-forward layers.
  tecno_width: 64  # TeCNO's feature maps.
  dropout: 0.1  # In the transformer.
  corruption: 0.5  # The share of training clips in which the decoder is fed a random phase.
  random_positions: true  # Shift the positional encoding at random in training.
  restraint: 0.5  # With priors, how hard it is held to the forward filter; divided by the videos.
  batch_size: 256  # Samples a step for the transformer, in short clips; null takes a whole video.
  extractor_steps: 20  # As `steps`, for the spatial embedding and TeCNO, which are trained first.
  extractor_epochs: null  # If set, passes over the videos, in place of `extractor_steps`.
  extractor_learning_rate: 0.001  # Adam's, for the spatial embedding and TeCNO.
  steps: 40  # Training steps with one video; they grow with the square root of the videos.
  epochs: null  # If set, passes over the videos, in place of `steps`.
  learning_rate: 0.0003  # Adam's, for the transformer.
  weight_decay: 0.0  # Adam's L2 penalty.
  anneal: true  # Warm the learning rate up, then let it fall to zero.

# How `surgphase study` trains the teacher's ablations. The keys mean what they do in `teacher`.
study:
  cnn:  # A linear classifier of single samples, which always starts at random.
    steps: 300
    epochs: null
    learning_rate: 0.003
    weight_decay: 0.0005
    anneal: true
  cnn_crf:  # The teacher without its biLSTM.
    steps: 60
    epochs: null
    learning_rate: 0.005
    weight_decay: 0.0005
    anneal: true
  cnn_bilstm:  # The teacher without its CRF.
    steps: 60
    epochs: null
    learning_rate: 0.005
    weight_decay: 0.0005
    anneal: true
