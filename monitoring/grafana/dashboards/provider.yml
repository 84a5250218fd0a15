apiVersion: 1
providers:
  - name: Turnscope
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
