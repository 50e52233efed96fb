# Requests to a Chef server, signed by Chef's own library.

require "json"
require "net/http"
require "openssl"
require "mixlib/authentication/signedheaderauth"

Api = Struct.new(:url, :user, :key_file) do
  def request(method, path, document = nil)
    uri = URI("#{url}/#{path}")
    body = document ? JSON.generate(document) : ""
    headers = { "Accept" => "application/json", "Content-Type" => "application/json", "X-Ops-Server-API-Version" => "0" }
    signer = Mixlib::Authentication::SignedHeaderAuth.signing_object(
      http_method: method, path: uri.path, body: body, timestamp: Time.now.utc.iso8601, user_id: user,
      proto_version: "1.3", headers: headers
    )
    headers = headers.merge(signer.sign(OpenSSL::PKey::RSA.new(File.read(key_file))))
    Net::HTTP.start(uri.host, uri.port, nil) { |http| http.send_request(method, uri.path, body, headers) }
  end

  def request!(method, path, document = nil)
    response = request(method, path, document)
    abort "#{method} /#{path}: #{response.code} #{response.body}" unless response.is_a?(Net::HTTPSuccess)
    JSON.parse(response.body)
  end
end

# usage: api.rb URL USER KEY_FILE METHOD PATH [JSON]
if $PROGRAM_NAME == __FILE__
  url, user, key_file, method, path, document = ARGV
  puts JSON.generate(Api.new(url, user, key_file).request!(method, path, document && JSON.parse(document)))
end
