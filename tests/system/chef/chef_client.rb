# Stands in for chef-client, which Debian does not have: it registers, and saves its node as a run
# does. What Ohai would find comes from $OHAI. Without that it stops where a first run would fail.

require "optparse"
require_relative "api"

options = { config: "/etc/chef/client.rb" }
OptionParser.new { |flags| flags.on("--config FILE").on("--json-attributes FILE") }.parse!(into: options)
config = File.read(options[:config]).scan(/^(\w+) '(.*)'$/).to_h
url, name = config.fetch_values("chef_server_url", "node_name")
key_file = config.fetch("client_key", "/etc/chef/client.pem")

unless File.exist?(key_file)
  validation_key = config.fetch("validation_key", "/etc/chef/validation.pem")
  validator = Api.new(url, config.fetch("validation_client_name"), validation_key)
  created = validator.ask("POST", "clients", { name: name })
  # A validator may create a client, but not take one over.
  validator.demand("PUT", "clients/#{name}", { name: name, private_key: true }) if created.code == "409"
  File.write(key_file, JSON.parse(created.body).fetch("private_key"))
end

api = Api.new(url, name, key_file)
api.demand("POST", "nodes", { name: name }) if api.ask("GET", "nodes/#{name}").code == "404"
exit unless ENV.key?("OHAI")

node = api.demand("GET", "nodes/#{name}").merge("automatic" => JSON.parse(ENV["OHAI"]))
node["run_list"] = JSON.parse(File.read(options[:"json-attributes"])).fetch("run_list") if options[:"json-attributes"]
api.demand("PUT", "nodes/#{name}", node)
