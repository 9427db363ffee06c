"""A caproto IOC with two motor records and a signal that depends on the first. It checks no limits."""

from caproto.ioc_examples.fake_motor_record import FakeMotor
from caproto.server import PVGroup, SubGroup, pvproperty, run


class Beamline(PVGroup):
    x = SubGroup(FakeMotor, velocity=100.0, user_limits=(0, 10), tick_rate_hz=50, prefix="mtr1")
    y = SubGroup(FakeMotor, velocity=100.0, user_limits=(0, 5), tick_rate_hz=50, prefix="mtr2")
    order = pvproperty(value=0.0, read_only=True)

    @order.getter
    async def order(self, instance):
        return float(self.x.motor.field_inst.user_readback_value.value > 5)


if __name__ == "__main__":
    run(Beamline(prefix="BL:").pvdb, interfaces=["127.0.0.1"])
