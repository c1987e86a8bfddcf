# The pipeline. Each stage is stages/<name>.py, and its settings are a section of params.yaml.
# work/code/<name> is the hash of that script, and of the installed library code that it reaches.
# What `cache: false` marks is quick to make again, or is kept by the per-video cache. Its stage
# needs a `persist` output, or `dvc commit` would copy it into DVC's cache, out of purge's reach.
# flows/python.sh finds surgphase's Python. flows.stage runs the script, and lets Prefect show it.
# work/results/ holds the masters of what people open in outputs/, so that DVC undoes no one's edit.
stages:
  scan:
    cmd: sh flows/python.sh -m flows.stage stages/scan.py
    always_changed: true
    outs:
      - work/scan: {cache: false, persist: true}
      - work/code: {cache: false}
      - work/snapshot: {persist: true}  # The annotations, reviews and splits, for `dvc push`

  sample:
    cmd: sh flows/python.sh -m flows.stage stages/sample.py
    deps: [work/code/sample, work/code/base, work/scan/annotated.json]
    params: [phases, seed, video.fps, sample]
    outs:
      - work/sample: {cache: false, persist: true}
      - work/rate.json: {persist: true}  # The number that `video.fps: auto` stands for

  frames:
    cmd: sh flows/python.sh -m flows.stage stages/frames.py
    deps:
      - work/code/frames
      - work/code/base
      - work/scan/videos.json
      - work/scan/retries.json
      - work/sample
      - work/rate.json
    params: [phases, seed, video, sample, pretrain]
    outs:
      - work/frames: {cache: false, persist: true}

  # It checks 8-bit arithmetic on the videos at hand, which are left out of `deps` on purpose:
  # a new video must not overturn the verdict, and so have the archive embedded again.
  pretrain:
    cmd: sh flows/python.sh -m flows.stage stages/pretrain.py
    deps: [work/code/pretrain, work/code/base, work/code/weights, work/frames/tuning.json]
    params: [phases, seed, video.size, video.crop_border, pretrain]
    outs: [work/pretrain]

  embed:
    cmd: sh flows/python.sh -m flows.stage stages/embed.py
    deps:
      - work/code/embed
      - work/code/base
      - work/frames/miniset.json
      - work/frames/videos.json
      - work/pretrain
    params: [self_train.videos, self_train.hold]
    outs:
      - work/features/miniset: {cache: false, persist: true}
      - work/features/pool: {cache: false, persist: true}
      - work/features/videos: {cache: false, persist: true}

  teacher:
    cmd: sh flows/python.sh -m flows.stage stages/teacher.py
    deps: [work/code/teacher, work/code/base, work/frames/miniset.json, work/features/miniset]
    params: [phases, seed, teacher]
    outs: [work/teacher]

  self_train:
    cmd: sh flows/python.sh -m flows.stage stages/self_train.py
    deps:
      - work/code/self_train
      - work/frames/miniset.json
      - work/features/miniset
      - work/features/pool
      - work/teacher
    params: [phases, seed, teacher, self_train.rounds]
    outs:
      - work/self_train: {cache: false, persist: true}  # It holds something of each video.

  pseudo_label:
    cmd: sh flows/python.sh -m flows.stage stages/pseudo_label.py
    deps:
      - work/code/pseudo_label
      - work/rate.json
      - work/frames/miniset.json
      - work/frames/videos.json
      - work/features/videos
      - work/self_train
    params: [phases]
    outs:
      - work/pseudo_label: {cache: false}
      - work/labelled: {cache: false, persist: true}
      - work/results/labels: {persist: true}
      - work/results/outside.csv: {persist: true}
      - work/results/unfamiliar.csv: {persist: true}

  cases:
    cmd: sh flows/python.sh -m flows.stage stages/cases.py
    deps:
      - work/code/cases
      - work/scan/columns.json
      - work/scan/audit.json
      - work/labelled
      - outputs/problems.csv
    params: [phases]
    outs:
      - work/cases
      - work/results/cases.csv: {persist: true}
      - work/results/cases.parquet: {persist: true}
      - work/results/durations.csv: {persist: true}
      - work/results/segments.csv: {persist: true}
      - work/results/segments.parquet: {persist: true}

  student:
    cmd: sh flows/python.sh -m flows.stage stages/student.py
    deps:
      - work/code/student
      - work/code/base
      - work/code/weights
      - work/frames/miniset.json
      - work/pretrain
      - work/pseudo_label
    params: [phases, seed, pretrain, student]
    outs: [work/student, work/student_cnn]

  refine:
    cmd: sh flows/python.sh -m flows.stage stages/refine.py
    deps:
      - work/code/refine
      - work/frames/miniset.json
      - work/pretrain
      - work/pseudo_label
      - work/student_cnn
    params: [phases, seed, student.retrain_cnn, student.videos, arst]
    outs: [work/refine]

  export:
    cmd: sh flows/python.sh -m flows.stage stages/export.py
    deps:
      - work/code/export
      - work/code/base
      - work/scan/masks.json
      - work/rate.json
      - work/frames/miniset.json
      - work/pretrain
      - work/self_train
      - work/pseudo_label
      - work/cases/estimate.json
      - work/student
      - work/student_cnn
      - work/refine
    params: [phases, card, video]
    outs:
      - outputs/model: {persist: true}

  evaluate:
    cmd: sh flows/python.sh -m flows.stage stages/evaluate.py
    deps:
      - work/code/evaluate
      - work/frames/held_out.json
      - work/self_train
      - work/cases/estimate.json
      - work/student
      - outputs/model
    outs:
      - work/evaluate: {cache: false, persist: true}
      - work/results/predictions: {persist: true}
      - work/results/scores: {persist: true}
      - work/results/plots: {persist: true}
    metrics:
      - outputs/metrics.json: {persist: true}

  report:
    cmd: sh flows/python.sh -m flows.stage stages/report.py
    deps:
      - work/code/report
      - work/code/base
      - work/code/study
      - work/frames/miniset.json
      - work/pretrain
      - work/teacher
      - work/self_train
      - work/labelled
      - work/student
      - work/refine
      - work/evaluate
      - work/scan/columns.json
      - work/scan/audit.json
      - work/cases/estimate.json
      - work/results/cases.csv
      - outputs/problems.csv
    params:
      [phases, seed, video, labels, sample, pretrain, teacher, self_train, student, arst]
    outs:
      - work/results/report.html: {persist: true}

plots:
  - outputs/plots
