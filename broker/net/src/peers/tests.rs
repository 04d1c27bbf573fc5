use rustls::sign::CertifiedKey;

use super::secret::derive_key;
use super::*;

const SECRET: &str = "the secret that all these nodes share";
const OTHER: &str = "the secret of quite another cluster";

async fn node(secret: Option<&str>) -> (PeerNetwork, String) {
    let (peers, address) = PeerNetwork::bind("127.0.0.1:0", secret).await.unwrap();
    (peers, format!("localhost:{}", address.port()))
}

/// What the dialling and the accepting end make of each other.
async fn meet(dialler: &Secret, acceptor: &Secret) -> [Result<(), String>; 2] {
    let (near, far) = tokio::io::duplex(1 << 16);
    let outcomes: [_; 2] = tokio::join!(dialler.connect(near), acceptor.accept(far)).into();
    outcomes.map(|outcome| outcome.map(drop).map_err(|error| error.to_string()))
}

#[tokio::test]
async fn nodes_that_agree_exchange_bytes_while_silent_sockets_fill_the_lobby() {
    for secret in [Some(SECRET), None] {
        let ((dialler, _), (acceptor, address)) = (node(secret).await, node(secret).await);
        let mut silent = Vec::new();
        for _ in 0..PEER_HANDSHAKES {
            silent.push(TcpStream::connect(&address).await.unwrap());
        }
        let (near, mut far) = tokio::join!(dialler.dial(&address), acceptor.accept());
        let mut near = near.unwrap();
        near.write_u32(7).await.unwrap();
        near.flush().await.unwrap();
        assert_eq!(far.read_u32().await.unwrap(), 7);
    }
}

#[tokio::test]
async fn a_missing_or_different_secret_is_named() {
    for (ours, theirs, complaint) in [
        (Some(SECRET), None, "it has no peer secret"),
        (None, Some(SECRET), "this node has none"),
        (Some(SECRET), Some(OTHER), "secret differs"),
    ] {
        let ((dialler, _), (acceptor, address)) = (node(ours).await, node(theirs).await);
        assert!(dialler.dial(&address).await.err().unwrap().to_string().contains(complaint), "{complaint}");
        assert!(acceptor.accepted.lock().await.is_empty());
    }
    for outcome in meet(&Secret::new(SECRET), &Secret::new(OTHER)).await {
        assert!(outcome.unwrap_err().contains("secret differs"));
    }
}

#[tokio::test]
async fn knowing_the_public_key_is_not_enough_at_either_end() {
    let (member, real, own) = (Secret::new(SECRET), derive_key(SECRET), derive_key(OTHER));
    let borrowed = Arc::new(CertifiedKey::new(real.cert.clone(), own.key.clone()));
    for shown in [own, borrowed] {
        let stranger = Secret::showing(shown, &real);
        assert!(meet(&stranger, &member).await[1].is_err());
        assert!(meet(&member, &stranger).await[0].is_err());
    }
    assert_eq!(meet(&member, &member).await, [Ok(()), Ok(())]);
}

#[test]
fn without_a_secret_only_loopback_is_reached() {
    let (local, remote) = ("127.0.0.1:1".parse().unwrap(), "192.0.2.1:1".parse().unwrap());
    assert!(check_reach(local, None).is_ok() && check_reach(remote, Some(&Secret::new(SECRET))).is_ok());
    assert!(check_reach(remote, None).is_err());
}
