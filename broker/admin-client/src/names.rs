//! A broker's ports, and the names by which the command line finds what the operator makes for a Broker.

pub const AMQP_PORT: u16 = 5672;
pub const AMQPS_PORT: u16 = 5671;
pub const ADMIN_PORT: u16 = 8672;
pub const HTTPS_PORT: u16 = 8671;
pub const WEBSOCKET_PORT: u16 = 8673;
pub const WSS_PORT: u16 = 8674;
pub const PEER_PORT: u16 = 7672;

/// On a Broker's pods and other objects. Its value is the Broker's name.
pub const BROKER_LABEL: &str = "moorline.dev/broker";

/// In each namespace that uses a Broker, this ServiceAccount may forward ports to that Broker's pods. It need not exist:
/// whoever may edit the namespace impersonates it.
pub const PORT_FORWARD_ACCOUNT: &str = "moorline-port-forward";

/// Keys within the Secrets.
pub const TOKEN_KEY: &str = "token";
pub const AUTHORITY_KEY: &str = "ca.crt";
pub const CERTIFICATE_KEY: &str = "tls.crt";
pub const HOST_KEY: &str = "host";
pub const USERNAME_KEY: &str = "username";
pub const PASSWORD_KEY: &str = "password";

/// The Secret with a Broker's admin token.
pub fn admin_secret(broker: &str) -> String {
    format!("{broker}-admin")
}

/// The Secret with the certificate that the operator issues to a Broker.
pub fn serving_secret(broker: &str) -> String {
    format!("{broker}-serving-cert")
}

/// The Secret from which a ClientProfile's clients take their login.
pub fn binding_secret(profile: &str) -> String {
    format!("{profile}-moorline")
}
