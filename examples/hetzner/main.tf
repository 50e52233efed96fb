# A Hetzner Cloud server that is torn down before its volume is detached.
#
# NOT RUN ON A LIVE CLOUD. Its attribute names were checked against the provider's documentation.
#
#     lastrites terraform install
#     terraform init && terraform apply
#     lastrites rehearse "$(terraform output -raw node)"
#     terraform destroy

terraform {
  required_version = ">= 1.4"
  required_providers {
    hcloud    = { source = "hetznercloud/hcloud" }
    lastrites = { source = "terraform.local/lastrites/lastrites" }
  }
}

# The credentials come from HCLOUD_TOKEN.
provider "hcloud" {}

# The provider reads the controller URL and the API key from LASTRITES_CONFIG, like the CLI.
provider "lastrites" {}

variable "name" {
  description = "Names the runbook, the host and its volume. No other state in the namespace may have it: web-staging, say"
  type        = string
}

resource "lastrites_runbook" "web" {
  name   = var.name
  script = file("${path.module}/../teardown.sh")
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}

resource "hcloud_server" "web" {
  name        = var.name
  image       = "debian-12"
  location    = "nbg1"
  server_type = "cx23"
  user_data   = lastrites_token.web.cloud_init
}

resource "hcloud_volume" "data" {
  name     = "${var.name}-data"
  location = "nbg1"
  size     = 10
}

resource "hcloud_volume_attachment" "data" {
  server_id = hcloud_server.web.id
  volume_id = hcloud_volume.data.id
}

resource "lastrites_guard" "web" {
  node = hcloud_server.web.id
  # The server's id is a number, and a host on another cloud may have the same id.
  cloud = "hetzner"
  # The volume stays attached until the teardown has ended.
  depends_on = [hcloud_volume_attachment.data]
}

output "node" {
  value = lastrites_guard.web.node_id
}
