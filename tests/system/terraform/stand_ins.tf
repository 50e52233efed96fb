# A host and its network, which replace the AWS resources in the manual's `local-exec` recipes. Terraform runs on the
# controller's machine.

variable "node" {
  description = "The process whose namespaces are the host's"
}
variable "node_address" {}
variable "hub_address" {}
variable "token" {}

locals {
  on_node = "nsenter --target ${var.node} --net --mount"
}

resource "terraform_data" "host" {
  provisioner "local-exec" {
    environment = { LASTRITES_TOKEN = var.token }
    command     = <<-SH
      ${local.on_node} lastrites-agent run --state-dir "$PWD/state" --name web-1 --instance-id ${self.id} >agent.log 2>&1 &
      echo $! >agent.pid
    SH
  }
  provisioner "local-exec" {
    when    = destroy
    command = "kill -KILL $(cat agent.pid)"
  }
}

# Like an address association, the network depends on the host, so Terraform destroys the network first.
resource "terraform_data" "network" {
  triggers_replace = terraform_data.host.id
  provisioner "local-exec" {
    command = <<-SH
      set -e
      ip link add node type veth peer name hub netns ${var.node}
      ip address add ${var.hub_address} peer ${var.node_address} dev node
      ip link set node up
      ${local.on_node} ip address add ${var.node_address} peer ${var.hub_address} dev hub
      ${local.on_node} ip link set hub up
    SH
  }
  provisioner "local-exec" {
    when    = destroy
    command = "ip link delete node"
  }
}

output "instance_id" {
  value = terraform_data.host.id
}
