<!-- Without this, the 4.x tools log each closed connection among the scenarios' results. -->
<configuration/>
