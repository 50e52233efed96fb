# A TLS proxy that adds the organisation "acme" to each path, which Chef Infra Server has and goiardi lacks. It verifies
# each signature with Chef's own library, and forwards the request with a new signature.
#
# A file such as faults/DELETE-nodes contains the status to return instead, with an optional Retry-After, or "hang".
# faults/LIST-nodes applies to the GET that lists all nodes.
#
# usage: proxy.rb ADDRESS PORT GOIARDI_URL

require "webrick"
require "webrick/https"
require "mixlib/authentication/signatureverification"
require_relative "api"

address, port, goiardi = ARGV
$stdout.sync = true
Signed = Struct.new(:env, :method, :path, :raw_post, :params)

def valid_signature?(request, key_file)
  env = request.header.to_h { |name, values| ["HTTP_#{name.upcase.tr("-", "_")}", values.first] }
  signed = Signed.new(env, request.request_method, request.request_uri.path, request.body || "", {})
  key = OpenSSL::PKey::RSA.new(File.read(key_file)).public_key
  Mixlib::Authentication::SignatureVerification.new(signed).authenticate_request(key)
end

respond = lambda do |request, response|
  method, user = request.request_method, request["x-ops-userid"]
  organisation, path = request.request_uri.path.match(%r{\A/organizations/([^/]+)/(.*)})&.captures
  next [404, JSON.generate(error: ["organization '#{organisation}' does not exist."])] if organisation != "acme"

  verdict = valid_signature?(request, "#{user}.pem") ? "accepted" : "rejected"
  puts "#{verdict} #{method} /#{path}"
  next [401, JSON.generate(error: ["Invalid signature for user or client '#{user}'"])] if verdict == "rejected"

  fault = File.read("faults/#{path.include?("/") ? method : "LIST"}-#{path[/\w+/]}") rescue ""
  sleep if fault == "hang"
  status, retry_after = fault.split
  response["retry-after"] = retry_after if retry_after
  next [Integer(status), JSON.generate(error: ["a fault of the test"])] unless fault.empty?

  forwarded = Api.new(goiardi, user, "#{user}.pem").request(method, path)
  [Integer(forwarded.code), forwarded.body]
end

servlet = Class.new(WEBrick::HTTPServlet::AbstractServlet) do
  define_method(:service) { |request, response| response.status, response.body = respond.call(request, response) }
end
server = WEBrick::HTTPServer.new(
  BindAddress: address, Port: Integer(port), ServerName: address, AccessLog: [], DoNotReverseLookup: true,
  SSLEnable: true,
  SSLCertificate: OpenSSL::X509::Certificate.new(File.read("proxy.crt")),
  SSLPrivateKey: OpenSSL::PKey.read(File.read("proxy.key")),
  StartCallback: -> { puts "listening" }
)
server.mount("/", servlet)
server.start
