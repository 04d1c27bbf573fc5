"""SCRAM-SHA-256 logins by Cyrus SASL, which is what Proton uses where it is built with it."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_uint, c_ulong, c_void_p

from .raw import RawClient

_OK, _CONTINUE = 0, 1
_AUTHORIZATION_NAME, _USER_NAME, _PASSWORD = 0x4001, 0x4002, 0x4004
_GetName = CFUNCTYPE(c_int, c_void_p, c_int, POINTER(c_char_p), c_void_p)
_GetSecret = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, POINTER(c_void_p))


class _Callback(ctypes.Structure):
    _fields_ = (("id", c_ulong), ("function", c_void_p), ("context", c_void_p))


def log_in_by_scram(raw: RawClient, user: str, password: str) -> tuple[int, bytes]:
    """Returns the outcome's code and the broker's challenge. After a success, Cyrus checks the broker's signature."""
    cyrus, connection = ctypes.CDLL("libsasl2.so.2"), c_void_p()
    name = user.encode()
    secret = ctypes.create_string_buffer(bytes(c_ulong(len(password.encode()))) + password.encode())
    get_name = _GetName(lambda _context, _id, result, _length: result.__setitem__(0, name) or _OK)
    get_secret = _GetSecret(lambda _sasl, _context, _id, result: result.__setitem__(0, ctypes.addressof(secret)) or _OK)
    functions = {_AUTHORIZATION_NAME: get_name, _USER_NAME: get_name, _PASSWORD: get_secret}
    callbacks = (_Callback * 4)(*(_Callback(id_, ctypes.cast(each, c_void_p)) for id_, each in functions.items()))
    assert cyrus.sasl_client_init(None) == _OK
    assert cyrus.sasl_client_new(b"amqp", b"localhost", None, None, callbacks, 0, byref(connection)) == _OK
    output, length, chosen = c_void_p(), c_uint(), c_char_p()

    def step(message: bytes) -> int:
        return int(cyrus.sasl_client_step(connection, message, len(message), None, byref(output), byref(length)))

    try:
        offered = " ".join(raw.start_sasl()).encode()
        assert cyrus.sasl_client_start(connection, offered, None, byref(output), byref(length), byref(chosen)) >= _OK
        assert chosen.value == b"SCRAM-SHA-256", "Cyrus needs its modules: install libsasl2-modules"
        raw.send("sasl-init", mechanism="SCRAM-SHA-256", initial_response=ctypes.string_at(output, length.value))
        challenge = raw.expect("sasl-challenge")["challenge"]
        assert step(challenge) == _CONTINUE
        raw.send("sasl-response", response=ctypes.string_at(output, length.value))
        outcome = raw.expect("sasl-outcome")
        assert outcome["code"] != _OK or step(outcome["additional_data"]) == _OK
        return int(outcome["code"]), challenge
    finally:
        cyrus.sasl_dispose(byref(connection))
