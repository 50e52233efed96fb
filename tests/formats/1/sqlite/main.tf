resource "lastrites_runbook" "free" {
  name   = "free"
  script = "echo freed"
}

resource "lastrites_token" "web" {
  runbook = "web"
  labels  = { role = "web" }
}

resource "lastrites_guard" "web" {
  node             = "i-guarded"
  host_resource_id = "vm-1"
  vars             = { colour = "blue" }
}

resource "lastrites_hook" "data" {
  node    = lastrites_guard.web.node_id
  before  = "volume-1"
  runbook = lastrites_runbook.free.name
  vars    = { mount = "/data" }
}

data "lastrites_node" "web" {
  node = lastrites_guard.web.node_id
}
