---
groups:
  - name: lobes
    rules:
      - alert: LobesRoleDown
        # A host that is gone reports nothing, so the lanes that it had in the last day count as not ready.
        expr: >-
          max by (lane) (lobes_lane_ready
          or 0 * last_over_time(lobes_lane_ready[1d]) and on (host) up{job="lobes"} == 0) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lane }} has no ready replica. Run `lobesctl doctor`."

      - alert: LobesHostGone
        expr: up{job="lobes"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} does not answer, or refuses the key. Run `lobesctl doctor -l {{ $labels.host }}`."

      - alert: LobesLaneDown
        expr: lobes_lane_ready == 0
        for: 15m  # a large model takes 7 minutes to load
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lane }} on {{ $labels.host }} is not ready. Run `lobesctl doctor -l {{ $labels.host }}`."

      - alert: LobesLaneRestarting
        expr: round(increase(lobes_lane_restarts_total[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.lane }} on {{ $labels.host }} restarted {{ $value }} times in an hour.
            Run `lobesctl logs {{ $labels.lane }} -l {{ $labels.host }}`.

      - alert: LobesLinkDown
        # Where the peer's own lane is down, another alert tells of it.
        expr: >-
          lobes_link_ready == 0 unless on (peer, role)
          label_replace(label_replace(lobes_lane_ready == 0, "peer", "$1", "host", "(.*)"), "role", "$1", "lane", "(.*)")
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} cannot forward {{ $labels.role }} to {{ $labels.peer }}. Run `lobesctl doctor`."

      - alert: LobesPressure
        expr: lobes_shedding == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} swaps or waits for its disk, and answers 429. Run `lobesctl status --pressure`."
