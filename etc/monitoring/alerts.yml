# Alert rules for `gpulock serve`. Name this file under rule_files in prometheus.yml.
groups:
  - name: gpulock
    rules:
      - alert: GpulockUnreachable
        expr: up == 0 and on (job, instance) last_over_time(gpulock_up[1d]) >= 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "gpulock serve on {{ $labels.instance }} cannot be scraped."

      - alert: GpulockDaemonDown
        expr: gpulock_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "gpufs on {{ $labels.instance }} does not answer, so logins get no board."

      - alert: GpulockDriverDown
        expr: gpulock_driver_up == 0 unless gpulock_paused == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The NVIDIA driver on {{ $labels.instance }} does not answer."

      - alert: GpulockLeftPaused
        expr: gpulock_paused == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "gpulock on {{ $labels.instance }} is still paused. Run gpulock resume."

      - alert: GpulockBoardLost
        expr: gpulock_board_state{state="lost"} == 1 and on (job, instance) gpulock_driver_up == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.board }} of {{ $labels.instance }} is lost."

      - alert: GpulockBoardNeedsRecovery
        expr: gpulock_board_recovery == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.board }} of {{ $labels.instance }} is kept back: the driver asks for recovery ({{ $labels.action }})."
          description: >-
            {{ if eq $labels.action "reset" }}Once its work has ended, run gpulock pause;
            sudo nvidia-smi --gpu-reset -i {{ $labels.board }}; gpulock resume.
            {{- else if eq $labels.action "reboot" }}Reboot the machine.
            {{- else }}gpulock doctor says what to do.{{ end }}

      - alert: GpulockSamplesStale
        expr: gpulock_sample_age_seconds > 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The driver on {{ $labels.instance }} is slow to answer."

      - alert: GpulockWarning
        expr: gpulock_warnings > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "gpulock on {{ $labels.instance }} has a warning. Run gpulock doctor."

      - alert: GpulockBoardHot
        expr: gpulock_board_temperature_celsius > 88
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.board }} of {{ $labels.instance }} is at {{ $value }} degrees."

      - alert: GpulockIntruder
        expr: gpulock_board_intruders > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "Someone other than its owner is on GPU {{ $labels.board }} of {{ $labels.instance }}."

      - alert: GpulockIdleWhileOthersWait
        expr: gpulock_board_idle_seconds > 4 * 3600 and on (job, instance) gpulock_queue_length > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "GPU {{ $labels.board }} of {{ $labels.instance }} has been held and idle for hours while others wait."

      - alert: GpulockLongWait
        expr: gpulock_queue_longest_wait_seconds > 24 * 3600
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "A request on {{ $labels.instance }} has waited for over a day."
