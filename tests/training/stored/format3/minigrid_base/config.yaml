# To vary this run, edit a copy of this file and pass it as config=. Edited values become overrides.
format_version: 3
env: MiniGrid-Empty-5x5-v0
env_kwargs: {}
env_wrappers: []
action_repeat: 1
num_envs: 1
collectors: 0
collector_backend: process
recipe: minigrid
method: base
seed: 0
frames: 60
progress: false
logger: null
checkpoint_seconds: null
eval:
  interval: 30
  episodes: 1
  max_steps: 12
  epsilon: 0.0
  final_frames: 0
  stop_at: null
device: cpu
threads: 1
precision: float32
update_mode: traced
warmup_frames: 20
round_frames: 20
buffer_size: 24
normalize_observations: true
normalize_rewards: false
reward_floor: 0.1
reward_ceiling: 100.0
clip_rewards: false
terminal_on_life_loss: false
share_encoder: true
augment:
  intensity: 0.0
  shift: 0
learner: dqn
uncertainty: value
gate: none
cost: null
beta: 0.3
patience: 12000
target_rate: 0.2
switch_schedule:
- - 0
  - 1.0
- - 20000
  - 0.05
bonus: 0.0
min_burst: 1
repeat_actions: false
calibrate: true
rewards: auto
exploiter:
  hidden:
  - 4
  lr: 0.0006
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 4
  update_interval: 2.0
  members: 1
  mask_probability: 0.0
  prior_scale: 0.0
  gamma: 0.95
  n_steps: 3
  tau: 0.1
  network: null
  encoder: null
  double: false
  dueling: false
  epsilon: 0.2
  epsilon_frames: 5000
  gap_gain: 0.7
overrides:
  frames: 60
  warmup_frames: 20
  buffer_size: 24
  progress: false
  precision: float32
  eval:
    interval: 30
    episodes: 1
    max_steps: 12
    final_frames: 0
  exploiter:
    hidden:
    - 4
    batch_size: 4
  method: base
  env: MiniGrid-Empty-5x5-v0
overrides_at_default:
- precision
- eval.final_frames
- method
- env
preprocessing_version: 2
checksums: 6ba7655e ec2e25a6 c5f8cfff 17e0d656 ceed692d a613abb7 3d2eee2a 7f56ac91 ed83322c 94f65139 915e2e6f 1975c251 39897016
  65c96bc7 2272f613 10d4a56a 8de98895 77c9e18e 2b5b08b5 f84f9dd8 c257a097 9a1236b7 a4248708 f48b2ae4 a87b8199 8a1ec432 9a6dfa66
  7148d117 002c6264 eaf81b8f 693f9f15 bf942769 c47fc332 7ff3a537 4f85ef4d 9915f787 7be2567b 1809abf0 6cc9dc33 a4af4c43 6e435b2a
  a3c18592 a6b72f60 5200b4a3 4b36eeea cb53014b 71d447d5 db85b353 999607f3 8c466e58 398ae411 1d35a106 c94c2701 a3474734 a23ecfe9
  4fe285ef bcde7957 1526948c 5c71f78a a7d72279 f92b134a 4db75c26 60b54650 ee392485 a7277943 63df031d c2ed31d8 32b54d02 5da87dec
  cca18d74 d7e16729 c39cdd47 ccea3ccf bd8badff 1ea60e0f 2e470a7e 24727b04 cb02d088 a9a1933e 84d25beb
