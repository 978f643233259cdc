# To vary this run, edit a copy of this file and pass it as config=. Edited values become overrides.
format_version: 3
env: Pendulum-v1
env_kwargs: {}
env_wrappers: []
action_repeat: 1
num_envs: 1
collectors: 0
collector_backend: process
recipe: continuous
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
buffer_size: 50
normalize_observations: true
normalize_rewards: true
reward_floor: 0.0
reward_ceiling: 100.0
clip_rewards: false
terminal_on_life_loss: false
share_encoder: true
augment:
  intensity: 0.0
  shift: 0
learner: td3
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
  lr: 0.00073
  adam_eps: 1.0e-08
  max_grad_norm: 0.0
  batch_size: 4
  update_interval: 4.0
  members: 2
  mask_probability: 0.0
  prior_scale: 0.0
  gamma: 0.99
  n_steps: 5
  tau: 0.02
  network: null
  encoder: null
  actor_network: null
  action_noise: 0.1
  policy_delay: 2
overrides:
  frames: 60
  warmup_frames: 20
  buffer_size: 50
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
  learner: td3
  env: Pendulum-v1
overrides_at_default:
- precision
- eval.final_frames
- method
- env
preprocessing_version: 2
checksums: de839f04 ec2e25a6 c5f8cfff 17e0d656 ceed692d a613abb7 1ff3b46b 7f56ac91 ed83322c 94f65139 915e2e6f 1975c251 39897016
  65c96bc7 2272f613 10d4a56a 8de98895 77c9e18e 2b5b08b5 f84f9dd8 c257a097 9a1236b7 a4248708 f48b2ae4 a87b8199 eb3d17b3 9a6dfa66
  89df471a c8ddaf3d eaf81b8f 693f9f15 bf942769 c47fc332 7ff3a537 4f85ef4d fa567a4b 7be2567b 1809abf0 6cc9dc33 a4af4c43 6e435b2a
  a3c18592 a6b72f60 5200b4a3 4b36eeea cb53014b 71d447d5 db85b353 999607f3 66414693 398ae411 1d35a106 c94c2701 f51de0b2 89139c2a
  4fe285ef bcde7957 d0d6798d 0a2b500c 1763ee31 f92b134a 4db75c26 a5426db2 8160494a bae61017 32b54d02 5da87dec ad825ef5 d7e16729
  c39cdd47 ccea3ccf bd8badff 1ea60e0f 2e470a7e 24727b04 cb02d088 a9a1933e 2ca145e4 d0f13461
