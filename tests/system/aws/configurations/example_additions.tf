# Additions to examples/aws. An override file can only change existing blocks.

variable "instance_type" {
  default = "t3.micro"
}

output "instance" {
  value = aws_instance.web.id
}
